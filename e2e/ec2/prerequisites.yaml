AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  What the EC2 suite needs beside an EKS cluster and settings-examples/node-roles.yaml: a VPC that
  stands for the site, peered with the cluster's.

Parameters:
  ClusterVpcId:
    Type: AWS::EC2::VPC::Id
  ClusterVpcCidr:
    Type: String
  ClusterRouteTableId:
    Type: String
    Description: The route table of the cluster's subnets
  ClusterSecurityGroupId:
    Type: AWS::EC2::SecurityGroup::Id
  NodeCidr:
    Type: String
    Default: 10.80.0.0/24
    Description: One of the cluster's remote node networks

Resources:
  Vpc:
    Type: AWS::EC2::VPC
    Properties:
      CidrBlock: !Ref NodeCidr
      EnableDnsHostnames: true
      EnableDnsSupport: true
  Subnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: !Ref NodeCidr
      AvailabilityZone: !Select [0, !GetAZs ""]
  Gateway:
    Type: AWS::EC2::InternetGateway
  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties:
      VpcId: !Ref Vpc
      InternetGatewayId: !Ref Gateway
  Peering:
    Type: AWS::EC2::VPCPeeringConnection
    Properties:
      VpcId: !Ref Vpc
      PeerVpcId: !Ref ClusterVpcId
  RouteTable:
    Type: AWS::EC2::RouteTable
    Properties:
      VpcId: !Ref Vpc
  RouteTableAssociation:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties:
      RouteTableId: !Ref RouteTable
      SubnetId: !Ref Subnet
  RouteToInternet:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties:
      RouteTableId: !Ref RouteTable
      DestinationCidrBlock: 0.0.0.0/0
      GatewayId: !Ref Gateway
  RouteToCluster:
    Type: AWS::EC2::Route
    Properties:
      RouteTableId: !Ref RouteTable
      DestinationCidrBlock: !Ref ClusterVpcCidr
      VpcPeeringConnectionId: !Ref Peering
  RouteToNodes:
    Type: AWS::EC2::Route
    Properties:
      RouteTableId: !Ref ClusterRouteTableId
      DestinationCidrBlock: !Ref NodeCidr
      VpcPeeringConnectionId: !Ref Peering
  NodeSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Hybrid nodes under test
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 10250, ToPort: 10250, CidrIp: !Ref ClusterVpcCidr}
        - {IpProtocol: "-1", CidrIp: !Ref NodeCidr}
  NodesToCluster:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !Ref ClusterSecurityGroupId
      IpProtocol: tcp
      FromPort: 443
      ToPort: 443
      CidrIp: !Ref NodeCidr

Outputs:
  SubnetId:
    Value: !Ref Subnet
  SecurityGroupId:
    Value: !Ref NodeSecurityGroup
